# A job for GitHub Actions that fails if the tests leak. Put it in .github/workflows.
name: Leaks
on: [push, pull_request]

permissions:
  contents: read

jobs:
  leaks:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      # The package from `make dist`, wherever you keep it.
      - run: curl --fail --location --output ebpfprof.deb "$PACKAGE" && sudo apt-get install ./ebpfprof.deb
        env:
          PACKAGE: ${{ vars.EBPFPROF_PACKAGE }}
      - run: make tests
      # Name the program itself, and not make or a script: only that one is scanned as it exits.
      - run: sudo ebpfprof record --leaks --exact --fail-on-leak 0 -o leaks.jsonl -- ./tests
      - if: failure()
        run: ebpfprof report leaks.jsonl --format html -o leaks.html
      - if: failure()
        uses: actions/upload-artifact@v4
        with: {name: leaks, path: leaks.html}
