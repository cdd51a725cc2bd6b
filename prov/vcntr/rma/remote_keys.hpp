// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#pragma once

#include "vcntr/protocol/control_sender.hpp"

namespace vcntr {

/// Knows who counts the writes with each of a peer's keys, and so which lane a write must take.
///
/// A key does not tell that. Once a peer has regions with counters, this asks it about each key at
/// the key's first use, and keeps the answer until the peer's generation changes.
class RemoteKeys {
public:
    RemoteKeys(Worker &worker, ControlSender &control) : worker_(worker), control_(control) {}

    /// Posts a write, or the last piece of one, as soon as it is known who counts it at the target.
    /// Reads and earlier pieces do not come here.
    void post(TxRequest &tx);
    void take_key_info(Peer &peer, uint64_t key, const wire::KeyInfo &info);
    /// Tries again with the writes that wait.
    void resume(Peer &peer);
    /// The same, after it has dropped the answers. The writes fail if the peer is lost.
    void forget(Peer &peer);

private:
    [[gnu::noinline]] void post_by_key(TxRequest &tx);
    bool resolve(TxRequest &tx);

    Worker &worker_;
    ControlSender &control_;
};

} // namespace vcntr
