// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "shmverbs/core/device_thread.hpp"

#include "util/thread.hpp"

namespace shmverbs {

DeviceThread::DeviceThread(Port &port, Network &network, Transport &transport, Engine &engine)
    : port_(port), network_(network), transport_(transport), engine_(engine),
      thread_(util::start_thread("shmverbs", [this] { run(); }))
{}

DeviceThread::~DeviceThread()
{
    stopping_ = true;
    network_.events.wake();
    thread_.join();
    // Before the channels close, so that a peer which sees one hang up finds the context gone.
    network_.acceptor.shut_down();
}

void DeviceThread::run()
{
    // A crowd of new peers is accepted in batches, so that the existing ones are served meanwhile.
    constexpr int kAcceptsInARow = 64;

    for (int timeout_ms = -1; !stopping_; timeout_ms = engine_.run_in_background()) {
        timeout_ms = network_.acceptor.check_back_off(timeout_ms);
        timeout_ms = network_.connector.retry_alarm().limit(timeout_ms);
        timeout_ms = network_.connector.process_alarm().limit(timeout_ms);
        timeout_ms = transport_.alarm().limit(timeout_ms);
        for (int round = 0; round < kAcceptsInARow && handle_events(timeout_ms); ++round)
            timeout_ms = 0;
        run_alarms();
    }
}

/// Returns true if the listener was among the ready descriptors.
bool DeviceThread::handle_events(int timeout_ms)
{
    bool listener_was_ready = false;
    std::array<epoll_event, 16> buffer{};
    for (const epoll_event &event : network_.events.wait(buffer, timeout_ms)) {
        listener_was_ready |= network_.acceptor.is_listener(event.data.fd);
        try {
            handle(event.data.fd);
        } catch (const std::exception &error) {
            network_.acceptor.back_off(error);
        }
    }
    return listener_was_ready;
}

void DeviceThread::handle(int fd)
{
    if (fd < 0) { // a peer's pidfd: see Connector::process_alarm()
        const util::Guard guard(port_.lock);
        transport_.channels().hang_up_if_dead(-fd);
    } else if (network_.events.take_wake_up(fd)) {
        engine_.end_standby();
    } else if (!network_.acceptor.owns(fd)) {
        read_channel_socket(fd);
    } else if (std::optional<Channel> channel = network_.acceptor.handle(fd)) {
        const util::Guard guard(port_.lock);
        transport_.accept(std::move(*channel));
        network_.events.modify(fd, EPOLLIN);
    }
}

void DeviceThread::read_channel_socket(int fd)
{
    SocketInput input = read_doorbells(fd);
    if (input.hung_up) {
        network_.events.remove(fd);
        const util::Guard guard(port_.lock);
        transport_.hang_up(fd);
        return;
    }
    network_.acceptor.wake_bitmap().set_asleep(false);
    if (input.wake_bitmap) {
        const util::Guard guard(port_.lock);
        if (ChannelEnd *requester = transport_.channels().requesters().find_socket(fd))
            requester->channel().use_wake_bitmap(std::move(input.wake_bitmap));
    }
}

void DeviceThread::run_alarms()
{
    Connector &connector = network_.connector;
    if (transport_.alarm().take()) {
        const util::Guard guard(port_.lock);
        transport_.on_alarm();
    }
    if (connector.retry_alarm().take()) {
        const util::Guard guard(port_.lock);
        connector.retry([&] { transport_.reconnect(); });
        engine_.end_standby();
    }
    if (connector.process_alarm().take()) {
        const util::Guard guard(port_.lock);
        connector.check_processes(transport_.channels());
    }
}

} // namespace shmverbs
