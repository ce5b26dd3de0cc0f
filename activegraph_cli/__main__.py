from activegraph_cli.doors.cli.main import main

main()
