"""`python -m onnxmend`."""

from onnxmend.cli import main

if __name__ == "__main__":
    main()
