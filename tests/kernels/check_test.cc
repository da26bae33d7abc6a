// Holds the table itself: a back end with a small fault must not pass it.
#include "kernels/check/check.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <set>
#include <utility>

#include "kernels/cpu/cpu_backend.h"

namespace sluice {
namespace {

using testing::HasSubstr;

// Runs an op on the real back end, wrongly.
using Fault = std::function<void(Backend& real, Op op, std::byte* scratch)>;

class FaultyBackend final : public Backend {
 public:
  explicit FaultyBackend(Fault fault) : fault_(std::move(fault)) {}

  void Run(const Op& op, std::byte* scratch) override { fault_(*real_, op, scratch); }

  std::string Describe() const override { return "faulty"; }
  bool is_host() const override { return true; }
  FloatType activation_type() const override { return real_->activation_type(); }
  FloatType WeightType(FloatType stored) const override { return real_->WeightType(stored); }
  MemoryInfo Memory() const override { return real_->Memory(); }
  double MeasureBandwidth() override { return real_->MeasureBandwidth(); }
  Buffer Allocate(size_t bytes) override { return real_->Allocate(bytes); }
  Buffer AllocateStaging(size_t bytes) override { return real_->AllocateStaging(bytes); }
  void Copy(void* to, const void* from, size_t bytes) override { real_->Copy(to, from, bytes); }
  void Upload(void* to, const void* from, size_t bytes) override { real_->Upload(to, from, bytes); }
  std::unique_ptr<Fence> CreateFence() override { return real_->CreateFence(); }
  size_t ScratchBytes(const Op& op) const override { return real_->ScratchBytes(op); }
  void Replay(uint64_t key, const std::function<void()>& ops) override { real_->Replay(key, ops); }

 private:
  std::unique_ptr<Backend> real_ = CreateCpuBackend(1);
  Fault fault_;
};

std::string Verdict(const std::string& name, const Fault& fault) {
  const auto check = std::ranges::find(KernelChecks(), name, &KernelCheck::name);
  if (check == KernelChecks().end()) return "no such check";
  FaultyBackend backend(fault);
  return FindFault(*check, backend).value_or("passed");
}

constexpr const char* kLinear = "Linear_BF16_NormStoreBias_9Tokens_104x424";

TEST(KernelChecks, HaveDistinctNames) {
  std::set<std::string> names;
  for (const KernelCheck& check : KernelChecks())
    EXPECT_TRUE(names.insert(check.name).second) << check.name;
}

TEST(KernelChecks, SayWhichElementIsSlightlyOff) {
  const auto fault = [](Backend& real, const Op& op, std::byte* scratch) {
    real.Run(op, scratch);
    static_cast<float*>(std::get<LinearOp>(op).output.data)[5 * 104 + 7] += 0.001F;
  };
  EXPECT_THAT(Verdict(kLinear, fault), AllOf(HasSubstr("output[5][7]"), HasSubstr("off by 0.001")));
}

TEST(KernelChecks, CatchARowLeftUnwritten) {
  const auto fault = [](Backend& real, Op op, std::byte* scratch) {
    --std::get<LinearOp>(op).input.rows;
    real.Run(op, scratch);
  };
  EXPECT_THAT(Verdict(kLinear, fault), HasSubstr("output[8][0]"));
}

TEST(KernelChecks, CatchAForgottenEpsilon) {
  const auto fault = [](Backend& real, Op op, std::byte* scratch) {
    std::get<LinearOp>(op).norm.epsilon = 0;
    real.Run(op, scratch);
  };
  EXPECT_THAT(Verdict(kLinear, fault), HasSubstr("output[1]"));
}

TEST(KernelChecks, CatchAWritePastTheScratch) {
  const auto fault = [](Backend& real, const Op& op, std::byte* scratch) {
    real.Run(op, scratch);
    scratch[real.ScratchBytes(op)] = {};
  };
  EXPECT_THAT(Verdict(kLinear, fault), HasSubstr("scratch has"));
}

TEST(KernelChecks, CatchAWindowThatIsOffByOne) {
  for (const int error : {-1, 1}) {
    const auto fault = [&](Backend& real, Op op, std::byte* scratch) {
      std::get<AttentionOp>(op).window += error;
      real.Run(op, scratch);
    };
    EXPECT_THAT(Verdict("Attention_Window50_Decode", fault), HasSubstr("output"));
  }
}

TEST(KernelChecks, CatchAFilterThatKeepsOneTooMany) {
  const auto fault = [](Backend& real, Op op, std::byte* scratch) {
    auto& sample = std::get<SampleOp>(op);
    std::vector<SampleRow> rows(sample.rows, sample.rows + sample.logits.rows);
    for (SampleRow& row : rows) ++row.top_k;
    sample.rows = rows.data();
    real.Run(op, scratch);
  };
  EXPECT_THAT(Verdict("Sample_TopK3_48x1031", fault), HasSubstr("the token is"));
}

}  // namespace
}  // namespace sluice
