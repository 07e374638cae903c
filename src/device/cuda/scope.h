// For the plug-in's files: calling CUDA without disturbing the program's own use of it.
#pragma once

#include <cuda_runtime_api.h>

namespace headrace {

/// Throws a ResourceError that names `action`, unless `status` is a success.
void check_cuda(cudaError_t status, const char* action);

/// Makes a GPU the thread's current one for a while. It puts back the context, and not the number:
/// setting GPU 0 on a thread that had none would make every worker take memory there.
/// Meanwhile the thread's calls do not break a graph that another stream is capturing.
class CudaScope {
 public:
  explicit CudaScope(int index) noexcept;
  ~CudaScope();
  CudaScope(const CudaScope&) = delete;
  CudaScope& operator=(const CudaScope&) = delete;

 private:
  struct CUctx_st* before_ = nullptr;
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace headrace
