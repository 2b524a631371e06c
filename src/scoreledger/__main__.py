from scoreledger.cli import main

main()
