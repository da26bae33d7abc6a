#include "engine/parallel/peer_groups.h"

#include <condition_variable>
#include <exception>
#include <mutex>
#include <set>
#include <thread>

namespace sluice {
namespace {

// Not an Error, which planning may catch.
struct Abandoned : std::exception {};

class Meeting {
 public:
  explicit Meeting(const std::vector<int>& stand_ins)
      : stand_ins_(stand_ins),
        num_threads_(std::set(stand_ins.begin(), stand_ins.end()).size()),
        given_(stand_ins.size()) {}

  std::vector<std::string> Exchange(int rank, const std::string& own) {
    std::unique_lock lock(mutex_);
    given_[rank] = own;
    const uint64_t round = round_;
    if (++arrived_ == num_threads_) {
      values_.clear();
      for (const int stand_in : stand_ins_) values_.push_back(given_[stand_in]);
      arrived_ = 0;
      ++round_;
      changed_.notify_all();
    }
    changed_.wait(lock, [&] { return round_ != round || failure_; });
    if (round_ == round) throw Abandoned();
    return values_;
  }

  void Fail(const std::exception_ptr& failure) {
    const std::lock_guard lock(mutex_);
    if (!failure_) failure_ = failure;
    changed_.notify_all();
  }
  // Once the threads have ended.
  void RethrowFailure() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  const std::vector<int>& stand_ins_;
  const size_t num_threads_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::string> given_;
  std::vector<std::string> values_;  // Of the last round.
  size_t arrived_ = 0;
  uint64_t round_ = 0;
  std::exception_ptr failure_;
};

class ThreadPeers final : public Peers {
 public:
  ThreadPeers(Meeting& meeting, int rank) : meeting_(meeting), rank_(rank) {}

  int rank() const override { return rank_; }
  std::string own_host() const override { return ""; }
  std::vector<std::string> Exchange(const std::string& own) override {
    return meeting_.Exchange(rank_, own);
  }

 private:
  Meeting& meeting_;
  int rank_;
};

}  // namespace

std::vector<std::string> PeerGroup::Exchange(const std::string& own) {
  std::vector<std::string> all = world_.Exchange(own);
  std::vector<std::string> ours(size_);
  for (int i = 0; i < size_; ++i) ours[i] = std::move(all[world_.rank() + (i - rank()) * stride_]);
  return ours;
}

void RunRanksAsThreads(const std::vector<int>& stand_ins, const std::function<void(Peers&)>& work) {
  Meeting meeting(stand_ins);
  const auto run = [&](int rank) {
    try {
      ThreadPeers peers(meeting, rank);
      work(peers);
    } catch (...) {
      meeting.Fail(std::current_exception());
    }
  };
  std::vector<std::jthread> threads;
  for (int rank = 1; rank < std::ssize(stand_ins); ++rank) {
    if (stand_ins[rank] == rank) threads.emplace_back(run, rank);
  }
  run(0);
  threads.clear();
  meeting.RethrowFailure();
}

}  // namespace sluice
