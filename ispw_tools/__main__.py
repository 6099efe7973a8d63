from ispw_tools.cli import main

main()
