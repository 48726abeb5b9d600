from heartglass.cli import main

main()
