from lowdim.cli import main

raise SystemExit(main())
