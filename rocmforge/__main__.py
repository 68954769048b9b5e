from rocmforge.cli import main

main()
