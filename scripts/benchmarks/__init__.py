"""The benchmarks behind scripts/bench, bench-forms, bench-rpc and bench-train, and their pages.

A benchmark is a list of options, of parts that measure, and of figures that show what they
measured. The numbers pass through these steps:

1. runner.py reads the command line and runs each part that it names.
2. The part builds testbeds, runs programs on them, and keeps each run's numbers in a row.
   allreduce.py, forms.py, rpc.py and train.py define the four benchmarks. The first two draw on
   contests.py, which times Weir and its peers in turn, and targets.py sums them up. The first also
   has sharing.py, costs.py, profile.py, wide.py and nccl.py. The testbeds are those of
   weir_testbed, and the programs that are made only for timing are in tests/bench.
3. results.py writes the part's rows to a JSON file, with the machine, the commit and the method.
4. tables.py and plots.py turn rows into figures, which the runner prints as each part ends.
5. pages.py, behind scripts/bench-docs, puts the same figures into the manual and the README.
"""
