// Calls that every rank of the running job makes together.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "core/json.h"
#include "runtime/context.h"
#include "storage/records.h"

namespace headrace {

/// Joins the job that the environment describes, unless `workers` is 1. Throws an OptionError if
/// `workers` is some other number than the job has.
std::shared_ptr<Communicator> communicator_for(std::optional<int> workers,
                                               const std::atomic<bool>* stop);

/// Runs `work` with a Context that has that communicator. `purpose` is as in "for training".
void run_in_job(const Resources& resources, std::optional<int> workers, const std::string& purpose,
                const std::function<void(Context&)>& work);

/// Throws an OptionError that names the first member of `facts` in which the ranks differ.
void check_ranks_agree(Communicator& comm, const Json& facts);

/// Gives every rank the bytes that `root` has, at the end of `file`.
Blob broadcast_blob(Communicator& comm, const Blob& blob, const std::shared_ptr<File>& file,
                    int root = 0);
/// Gives rank 0 the bytes of each rank, and the others nothing.
std::vector<Blob> gather_blobs(Communicator& comm, const Blob& blob, const OpenScratch& open);

}  // namespace headrace
