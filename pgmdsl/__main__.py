from pgmdsl.cli.main import main

main()
