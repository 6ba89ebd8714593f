from rollbook_services.cli.main import main

main()
