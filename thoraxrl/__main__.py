from thoraxrl.cli.main import main

main()
