accelerator: auto      # auto, cpu or cuda
devices: 1             # processes per node; more than one means DDP
num_nodes: 1
precision: auto        # auto takes bf16 where the hardware has it; or bf16, fp32
engine: auto           # auto, native or torch; see docs/reference/engine.md
compile: true          # for the torch engine
cuda_graphs: true      # on a GPU, records a step of eform's network once, and replays it
threads: null          # null takes every core
workers: null          # processes that prepare batches; null means none on a CPU, up to 8 on a GPU
validations: 10        # in the whole run
checkpoint_minutes: 2.0
