// Two-way links between one hub and its numbered spokes, which may be on other hosts.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "common/channel.h"

namespace sluice {

// One end. A tcp:// address needs a secret: the link is then encrypted, and a peer without the same
// secret is neither heard nor sent anything. Sending never blocks. One thread uses it at a time.
// A hub whose host is a name, other than localhost, listens on every interface.
class StarSocket {
 public:
  static StarSocket OpenHub(const std::string& address, const std::string& secret);
  static StarSocket OpenSpoke(const std::string& address, const std::string& secret,
                              uint32_t index);
  StarSocket(StarSocket&&) noexcept;
  StarSocket& operator=(StarSocket&&) noexcept;
  ~StarSocket();

  // A spoke ignores `spoke`.
  void Send(uint32_t spoke, const google::protobuf::MessageLite& message);
  // Returns the spoke at the link's far or near end, or nothing if the time ran out.
  std::optional<uint32_t> Receive(google::protobuf::MessageLite& message,
                                  std::chrono::milliseconds timeout);
  // As in Inbox. Sending can swallow an edge too, so receive after that as well.
  int fd() const;

 private:
  struct State;
  explicit StarSocket(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

template <class In, class Out>
class Hub {
 public:
  struct Received {
    uint32_t spoke = 0;
    In message;
  };

  Hub(const std::string& address, const std::string& secret)
      : socket_(StarSocket::OpenHub(address, secret)) {}

  // What is sent to a spoke that has not spoken yet, or has gone, is dropped.
  void Send(uint32_t spoke, const Out& message) { socket_.Send(spoke, message); }
  std::optional<Received> Receive(std::chrono::milliseconds timeout) {
    Received received;
    const std::optional<uint32_t> spoke = socket_.Receive(received.message, timeout);
    if (!spoke) return std::nullopt;
    received.spoke = *spoke;
    return received;
  }
  int fd() const { return socket_.fd(); }

 private:
  StarSocket socket_;
};

// A new spoke with the index of an old one takes its place.
template <class In, class Out>
class Spoke {
 public:
  Spoke(const std::string& address, const std::string& secret, uint32_t index)
      : socket_(StarSocket::OpenSpoke(address, secret, index)) {}

  // Messages wait here while the hub starts or restarts.
  void Send(const Out& message) { socket_.Send(0, message); }
  std::optional<In> Receive(std::chrono::milliseconds timeout) {
    std::optional<In> message(std::in_place);
    if (!socket_.Receive(*message, timeout)) message.reset();
    return message;
  }
  int fd() const { return socket_.fd(); }

 private:
  StarSocket socket_;
};

}  // namespace sluice
