from dynid._cli.main import main

main()
