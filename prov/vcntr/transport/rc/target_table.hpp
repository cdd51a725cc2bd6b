// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/transport/rc/target_qp.hpp"

#include <unordered_map>

namespace vcntr {

/// The QPs at which the lanes of an RC iface's peers end.
class TargetTable final : TargetQp::Owner {
public:
    /// Returns null if no QP can be made just now.
    using Open = std::function<std::unique_ptr<TargetQp>(TargetQp::Owner &)>;

    /// As CmIface::accept(). The QP of the lane's last connection is gone before it has a new one.
    bool accept(CmConnection &connection, const Handshake &request, Handshake &answer,
                const Open &open);
    /// The QP for a lane that runs both ways, or null. It throws why a last one has failed.
    TargetQp *lend(CmConnection &connection, LaneKind kind, const Open &open);
    /// As CmIface::diagnose_targets().
    std::optional<Sign> diagnose(CmConnection &connection);
    /// Null if there is no such QP.
    CmConnection *sender_at(uint32_t qpn);
    std::vector<uint32_t> qp_numbers() const;

    /// One on which this end has posted work is left for that lane to close.
    void close(CmConnection &connection);
    /// Closes those that have that pooled counter.
    void close(uint32_t counter);
    bool has(const CmConnection &connection) const { return targets_.contains(&connection); }
    /// Whether the peer has asked for the usual lane of that kind, and its QP is there.
    bool has(CmConnection &connection, LaneKind kind);
    bool closing() const { return closing_ > 0; }

private:
    /// By the kind of their lanes, and then by slot. Some are null.
    using Targets = std::vector<std::unique_ptr<TargetQp>>;

    std::span<std::unique_ptr<TargetQp>> targets_of(CmConnection &connection);
    TargetQp *find(CmConnection &connection, size_t index);
    TargetQp *add(CmConnection &connection, size_t index, const Open &open);
    void drop_if_failed(TargetQp &target);
    void remove(const TargetQp &target);
    void changed(TargetQp &target) override;
    void closing(TargetQp & /*target*/) override { ++closing_; }
    void closed(TargetQp &target) override;

    std::unordered_map<const CmConnection *, Targets> targets_;
    std::unordered_map<uint32_t, TargetQp *> by_number_;
    std::pair<uint32_t, CmConnection *> last_sender_{};
    size_t closing_ = 0;
};

} // namespace vcntr
