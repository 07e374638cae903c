// The GPU's own source, for the host's compiler.
#include "embedding/cuda/kernels.cu"
