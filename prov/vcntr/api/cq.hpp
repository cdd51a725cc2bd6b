// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/api/domain.hpp"
#include "vcntr/api/info.hpp"
#include "vcntr/core/completion_queue.hpp"

namespace vcntr::api {

class Cq final : public Object<Cq, fid_cq, FI_CLASS_CQ, FI_LOG_CQ> {
public:
    Cq(Domain &domain, fi_cq_attr &attr, void *context);

    const Domain &domain() const { return *domain_; }
    CompletionQueue &queue() { return *queue_; }

    int control(int command, void *argument)
    {
        return control_wait_object(*queue_, command, argument);
    }
    int try_wait();

private:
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
    Worker &worker_;
    UnderLock<CompletionQueue> queue_;
    std::array<char, kMaxErrorData> error_text_{}; ///< of the last error that has been read
};

} // namespace vcntr::api
