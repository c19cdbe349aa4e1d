from jaxeval.cli.main import main

main()
