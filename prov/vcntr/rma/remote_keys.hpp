// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/control_sender.hpp"

namespace vcntr {

/// Knows what a peer's keys do not tell: who counts the RMA with each, and so which lane that must
/// take, and the rkey and base of each if the peer's application has chosen keys or offsets.
///
/// If a peer has any such key, this asks it about each at the key's first use, and keeps the answer
/// until the peer's generation changes.
class RemoteKeys {
public:
    RemoteKeys(Worker &worker, ControlSender &control) : worker_(worker), control_(control) {}

    /// Turns the keys and addresses of a read or write into the device's. If this returns false, it
    /// has failed the operation, or will start it again.
    [[gnu::noinline]] bool translate(TxRequest &tx);
    /// Posts a read or write, or the last piece of one, as soon as it is known who counts it at the
    /// target. Earlier pieces do not come here.
    void post(TxRequest &tx);

    void take_key_info(Peer &peer, uint64_t key, const wire::KeyInfo &info);
    /// Tries again with the operations that wait.
    void resume(Peer &peer);
    /// The same, after it has dropped the answers. The operations fail if the peer is lost.
    void forget(Peer &peer);

private:
    [[gnu::noinline]] void post_by_key(TxRequest &tx);
    void await_answer(TxRequest &tx);
    bool resolve(TxRequest &tx);
    std::optional<wire::KeyInfo> look_up(Peer &peer, uint64_t key,
                                         std::optional<uint32_t> asked_from = {});

    Worker &worker_;
    ControlSender &control_;
};

} // namespace vcntr
