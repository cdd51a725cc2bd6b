// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/domain.hpp"
#include "vcntr/api/info.hpp"
#include "vcntr/api/parts.hpp"
#include "vcntr/core/completion_queue.hpp"

namespace vcntr::api {

class Cq final : public Object<Cq, fid_cq, FI_CLASS_CQ, FI_LOG_CQ> {
public:
    Cq(Domain &domain, fi_cq_attr &attr, void *context);

    const Domain &domain() const { return *domain_; }
    /// Its part in that shard. It takes the locks itself.
    CompletionQueue &in(Shard &shard) { return parts_.in(shard, main().kind(), entry_size_); }

    int control(int command, void *argument)
    {
        return control_wait_object(main(), parts_, command, argument);
    }
    int try_wait() { return parts_.try_wait(); }

private:
    using Part = Parts<CompletionQueue>::Part;

    CompletionQueue &main() { return *parts_.main().object; }
    static ssize_t read_part(Part &part, void *entries, size_t count, fi_addr_t *sources);
    [[gnu::noinline]] ssize_t read_any_part(void *entries, size_t count, fi_addr_t *sources);
    ssize_t wait_for_any_part(void *entries, size_t count, fi_addr_t *sources, int timeout);
    ssize_t read(void *entries, size_t count) { return read_from(entries, count, nullptr); }
    ssize_t read_from(void *entries, size_t count, fi_addr_t *sources);
    ssize_t wait(void *entries, size_t count, const void *condition, int timeout);
    ssize_t wait_from(void *entries, size_t count, fi_addr_t *sources, const void *condition,
                      int timeout);
    ssize_t read_error(fi_cq_err_entry *entry, uint64_t flags);
    void describe(const CompletionQueue::Failure &failure) noexcept;
    int signal();
    const char *describe_error(int status, const void *data, char *buffer, size_t size);

    Use<Domain> domain_;
    size_t entry_size_;
    Parts<CompletionQueue> parts_;
    std::atomic<Part *> last_read_ = nullptr; ///< if there are several, which take turns
    std::mutex reading_error_;
    std::array<char, kMaxErrorData> error_text_{}; ///< of the last error that has been read
};

} // namespace vcntr::api
