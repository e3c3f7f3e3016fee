from evallog.cli import main

main()
