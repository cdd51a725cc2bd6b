// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/rc/target_qp.hpp"

#include <unordered_map>

namespace vcntr {

/// The QPs at which the lanes of an RC iface's peers end.
class TargetTable final : TargetQp::Owner {
public:
    /// Returns null if the request cannot be served just now.
    using Open = std::function<std::unique_ptr<TargetQp>(TargetQp::Owner &)>;

    /// As CmIface::accept(). The QP of the lane's last connection is gone before it has a new one.
    bool accept(CmConnection &connection, const Handshake &request, Handshake &answer,
                const Open &open);
    /// As CmIface::diagnose_targets().
    std::optional<Sign> diagnose(CmConnection &connection);
    /// Null if there is no such QP.
    CmConnection *sender_at(uint32_t qpn);
    std::vector<uint32_t> qp_numbers() const;

    void close(CmConnection &connection);
    /// Closes those that have that pooled counter.
    void close(uint32_t counter);
    bool has(CmConnection &connection) const { return targets_.contains(&connection); }
    bool closing() const { return closing_ > 0; }

private:
    /// By the kind of their lanes, and then by slot. Some are null.
    using Targets = std::vector<std::unique_ptr<TargetQp>>;

    std::span<std::unique_ptr<TargetQp>> targets_of(CmConnection &connection);
    void close(TargetQp &target);
    void remove(const TargetQp &target);
    void opened(TargetQp &target) override;
    void closed(TargetQp &target) override;

    std::unordered_map<CmConnection *, Targets> targets_;
    std::unordered_map<uint32_t, TargetQp *> by_number_;
    std::pair<uint32_t, CmConnection *> last_sender_{};
    size_t closing_ = 0;
};

} // namespace vcntr
