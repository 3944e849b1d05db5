from errorbar.cli import main

raise SystemExit(main())
