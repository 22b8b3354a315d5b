from ckjit.cli import main

main()
