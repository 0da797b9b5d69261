from briskrl.cli.main import main

main()
