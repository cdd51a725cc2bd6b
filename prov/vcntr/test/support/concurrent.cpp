// SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
#include "concurrent.hpp"

#include "node.hpp"

#include <array>
#include <csignal>
#include <cstdlib>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

namespace test {

Background::Background(std::function<int64_t()> call)
    : thread_([this, call = std::move(call)] {
          started_ = true;
          result_ = call();
          done_ = true;
      })
{
    while (!started_)
        std::this_thread::yield();
}

int64_t Background::result(Where where) const
{
    for (Period period(patience_ms); !done_;)
        period.step_or_fail("the return of the call in the background", where);
    return result_;
}

bool Channel::has_news() const
{
    char byte = 0;
    return recv(fd_, &byte, 1, MSG_PEEK | MSG_DONTWAIT) >= 0;
}

void Channel::send_bytes(const void *bytes, size_t size) const
{
    CHECK_EQ(send(fd_, bytes, size, MSG_NOSIGNAL), size);
}

void Channel::receive_bytes(void *bytes, size_t size, Where where) const
{
    // With a timeout, it is interrupted when the process is stopped and continued.
    const ssize_t received = TEMP_FAILURE_RETRY(recv(fd_, bytes, size, MSG_WAITALL));
    check(received == static_cast<ssize_t>(size), "the other process answers", where);
}

Child::Child(void (*body)(const Channel &parent))
{
    std::array<int, 2> fds{};
    OK(socketpair(AF_UNIX, SOCK_STREAM, 0, fds.data()));
    const timeval timeout{.tv_sec = 2 * patience_ms / 1000, .tv_usec = 0};
    for (const int fd : fds)
        OK(setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout));
    pid_ = fork();
    CHECK(pid_ >= 0);
    if (pid_ == 0) {
        report_to_stderr();
        take_next_device();
        OK(prctl(PR_SET_PDEATHSIG, SIGKILL));
        close(fds[0]);
        body(Channel(fds[1]));
        _exit(EXIT_SUCCESS);
    }
    close(fds[1]);
    fd_ = fds[0];
}

Child::~Child()
{
    if (pid_ > 0) {
        int status = -1;
        EVENTUALLY(waitpid(pid_, &status, WNOHANG) == pid_);
        CHECK_EQ(status, 0);
    }
    close(fd_);
}

void Child::kill()
{
    OK(::kill(pid_, SIGKILL));
    CHECK_EQ(waitpid(pid_, nullptr, 0), pid_);
    pid_ = 0;
}

} // namespace test
