// Holds the table itself: a back end with a small fault must not pass it.
#include "kernels/check/check.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <span>
#include <utility>

#include "kernels/cpu/cpu_backend.h"

namespace sluice {
namespace {

using testing::HasSubstr;

// Runs an op on the real back end, wrongly.
using Fault = std::function<void(Backend& real, Op op, std::byte* scratch)>;

class FaultyBackend final : public Backend {
 public:
  FaultyBackend(Fault fault, bool claims_fp8) : fault_(std::move(fault)), claims_fp8_(claims_fp8) {}

  void Run(const Op& op, std::byte* scratch) override { fault_(*real_, op, scratch); }

  std::string Describe() const override { return "faulty"; }
  bool is_host() const override { return true; }
  FloatType activation_type() const override { return real_->activation_type(); }
  FloatType WeightType(FloatType stored) const override { return real_->WeightType(stored); }
  bool QuantisesInput(const LinearOp& /*op*/) const override { return claims_fp8_; }
  MemoryInfo Memory() const override { return real_->Memory(); }
  double MeasureBandwidth() override { return real_->MeasureBandwidth(); }
  Buffer Allocate(size_t bytes) override { return real_->Allocate(bytes); }
  std::unique_ptr<ElasticBuffer> Reserve(size_t bytes, size_t chunk_bytes) override {
    return real_->Reserve(bytes, chunk_bytes);
  }
  size_t least_chunk_bytes() const override { return real_->least_chunk_bytes(); }
  Buffer Pin(std::byte* memory, size_t bytes) override { return real_->Pin(memory, bytes); }
  Buffer TryAllocateStaging(size_t bytes) override { return real_->AllocateStaging(bytes); }
  void Copy(void* to, const void* from, size_t bytes) override { real_->Copy(to, from, bytes); }
  void Upload(void* to, const void* from, size_t bytes) override { real_->Upload(to, from, bytes); }
  std::unique_ptr<Fence> CreateFence() override { return real_->CreateFence(); }
  size_t ScratchBytes(const Op& op) const override { return real_->ScratchBytes(op); }

 private:
  std::unique_ptr<Backend> real_ = CreateCpuBackend(1);
  Fault fault_;
  bool claims_fp8_;
};

std::string Verdict(const std::string& name, const Fault& fault, bool claims_fp8 = false) {
  const auto check = std::ranges::find(KernelChecks(), name, &KernelCheck::name);
  if (check == KernelChecks().end()) return "no such check";
  FaultyBackend backend(fault, claims_fp8);
  return FindFault(*check, backend).value_or("passed");
}

// Changes the op, or what it points to, before it runs.
template <class OpType>
Fault Before(const std::function<void(OpType&)>& change) {
  return [=](Backend& real, Op op, std::byte* scratch) {
    change(std::get<OpType>(op));
    real.Run(op, scratch);
  };
}

template <class OpType>
Fault After(const std::function<void(OpType&)>& change) {
  return [=](Backend& real, Op op, std::byte* scratch) {
    real.Run(op, scratch);
    change(std::get<OpType>(op));
  };
}

template <class T>
T* Writable(const void* data, size_t offset = 0) {
  return reinterpret_cast<T*>(static_cast<std::byte*>(const_cast<void*>(data)) + offset);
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

TEST(KernelChecks, SayWhereAllTheWrongElementsAre) {
  const Fault fault = After<LinearOp>([](LinearOp& op) {
    auto* output = static_cast<float*>(op.output.data);
    for (const int at : {2 * 104 + 8, 3 * 104 + 9, 7 * 104 + 8}) output[at] += 1;
    output[3 * 104 + 50] += 100;
    output[7 * 104 + 10] = NAN;
  });
  EXPECT_THAT(
      Verdict(kLinear, fault),
      AllOf(HasSubstr("output[2][8]"), HasSubstr("5 of 936 elements are wrong (1 not finite)"),
            HasSubstr("[2-3, 7: 3 of 9][8-10, 50: 4 of 104]"), HasSubstr("at worst, [3][50]")));
}

TEST(KernelChecks, CatchScalesInTheWrongPlace) {
  const Fault rows = Before<LinearOp>([](LinearOp& op) {
    auto* scales = Writable<float>(op.weight.data, RowScalesOffset(op.weight));
    std::swap(scales[134], scales[135]);
  });
  const Fault blocks = Before<LinearOp>([](LinearOp& op) {
    auto* scales = Writable<float>(op.weight.data, BlockScalesOffset(op.weight));
    std::swap(scales[4], scales[5]);
  });
  EXPECT_THAT(Verdict("Linear_FP8_Add_9Tokens_136x384", rows), HasSubstr("[134-135: 2 of 136]"));
  EXPECT_THAT(Verdict("Linear_NVFP4_Add_9Tokens_136x384", rows), HasSubstr("[134-135: 2 of 136]"));
  EXPECT_THAT(Verdict("Linear_BlockFP8_Add_9Tokens_136x384", blocks),
              HasSubstr("[128-135: 8 of 136]"));
}

TEST(KernelChecks, CatchSubnormalsFlushedToZero) {
  const Fault fault = Before<LinearOp>([](LinearOp& op) {
    const size_t first = op.weight.format == WeightFormat::kFp8 ? 0 : BlockScalesOffset(op.weight);
    for (uint8_t& code :
         std::span(Writable<uint8_t>(op.weight.data, first), RowScalesOffset(op.weight) - first)) {
      if ((code & 0x78) == 0) code = 0;
    }
  });
  EXPECT_THAT(Verdict("Linear_FP8_Add_1Tokens_136x384", fault), HasSubstr("output["));
  EXPECT_THAT(Verdict("Linear_NVFP4_Add_1Tokens_136x384", fault), HasSubstr("output["));
}

TEST(KernelChecks, CatchATokenTakenForItsNeighbourAmongRepeats) {
  const Fault fault = Before<LinearOp>([](LinearOp& op) {
    auto* input = static_cast<float*>(op.input.data);
    std::swap_ranges(input, input + op.input.cols, input + op.input.cols);
  });
  EXPECT_THAT(Verdict("Linear_FP8_Add_515Tokens_136x384", fault), HasSubstr("[0-1: 2 of 515]"));
}

TEST(KernelChecks, ExpectAnFp8InputInTheRowsThatAskForIt) {
  EXPECT_THAT(Verdict("Linear_BlockFP8_Add_515Tokens_384x1024_515Rounded",
                      After<LinearOp>([](LinearOp&) {}), true),
              HasSubstr("[all 515]"));
}

TEST(KernelChecks, CatchFaultsOfTheRouter) {
  const Fault unnormalized =
      Before<RouteOp>([](RouteOp& op) { op.scoring = RouteOp::Scoring::kSoftmaxOverAll; });
  const Fault swapped = After<RouteOp>([](RouteOp& op) {
    if (op.choices[0].weight == op.choices[1].weight) std::swap(op.choices[0], op.choices[1]);
  });
  const Fault twice = After<RouteOp>([](RouteOp& op) { op.choices[1] = op.choices[0]; });
  EXPECT_THAT(Verdict("Route_Top8Of256_Shared_Normalized_1Tokens", unnormalized),
              HasSubstr("weights[0][0]"));
  EXPECT_THAT(Verdict("Route_Top8Of256_Shared_Normalized_Tied_30Tokens", swapped),
              HasSubstr("experts[0][0]"));
  EXPECT_THAT(Verdict("Route_Top8Of256_Shared_Normalized_NotFinite_30Tokens", twice),
              HasSubstr("chosen twice"));
}

TEST(KernelChecks, CatchFaultsOfTheExperts) {
  const std::string name = "Experts_NVFP4_150Tokens_2Of6_128x384_Apart_Strided";
  const Fault one_choice_lost = Before<ExpertsOp>([](ExpertsOp& op) {
    Writable<ExpertChoice>(op.choices)[77 * op.choice_stride + 1].weight = 0;
  });
  EXPECT_THAT(Verdict(name, one_choice_lost), HasSubstr("[77: 1 of 150]"));
  for (const Fault& fault : {
           Before<ExpertsOp>([](ExpertsOp& op) { op.norm.epsilon = 0; }),
           Before<ExpertsOp>([](ExpertsOp& op) { op.output.rows = --op.input.rows; }),
           Before<ExpertsOp>(
               [](ExpertsOp& op) { const_cast<const std::byte**>(op.records)[2] = op.records[3]; }),
       }) {
    EXPECT_THAT(Verdict(name, fault), HasSubstr("output["));
  }
}

TEST(KernelChecks, CatchAnMxfp4ScaleClampedAtEitherEnd) {
  for (const auto& range : {std::pair(127 - 29, 255), std::pair(0, 127 + 6)}) {
    const Fault fault = Before<LinearOp>([&](LinearOp& op) {
      for (uint8_t& scale :
           std::span(Writable<uint8_t>(op.weight.data, BlockScalesOffset(op.weight)),
                     BlockScaleBytes(op.weight))) {
        scale = std::clamp<int>(scale, range.first, range.second);
      }
    });
    EXPECT_THAT(Verdict("Linear_MXFP4_Add_1Tokens_72x96", fault), HasSubstr("output["));
  }
}

TEST(KernelChecks, CatchAForgottenBiasOrLimit) {
  for (const Fault& fault : {
           Before<ExpertsOp>([](ExpertsOp& op) { op.biased = false; }),
           Before<ExpertsOp>([](ExpertsOp& op) { op.activation.limit = 7.1F; }),
           Before<ExpertsOp>([](ExpertsOp& op) {
             *Writable<float>(op.records[op.choices[0].expert], op.down_bias_offset()) = 0;
           }),
       }) {
    EXPECT_THAT(Verdict("Experts_MXFP4_1Tokens_4Of8_160x96_Biased_Limited", fault),
                HasSubstr("output["));
  }
}

TEST(KernelChecks, HaveATokenWithoutAnyRecordAmongOthers) {
  std::set<int> records_of_tokens;
  const Fault count = Before<ExpertsOp>([&](ExpertsOp& op) {
    for (int token = 0; token < op.input.rows; ++token) {
      int records = 0;
      for (const ExpertChoice& choice :
           std::span(op.choices + token * op.choice_stride, op.num_choices))
        records += op.records[choice.expert] != nullptr ? 1 : 0;
      records_of_tokens.insert(records);
    }
  });
  EXPECT_EQ(Verdict("Experts_NVFP4_33Tokens_3Of8_256x128_3Present", count), "passed");
  EXPECT_THAT(records_of_tokens, testing::IsSupersetOf({0, 1, 2}));
}

TEST(KernelChecks, GiveEachOf256ExpertsFromOneTo300Tokens) {
  std::vector<int> tokens(256);
  const Fault count = Before<ExpertsOp>([&](ExpertsOp& op) {
    for (const ExpertChoice& choice : std::span(op.choices, op.input.rows * op.choice_stride))
      tokens[choice.expert] += choice.weight > 0 ? 1 : 0;
  });
  EXPECT_EQ(Verdict("Experts_BF16_300Tokens_8Of256_128x128_LongTail", count), "passed");
  EXPECT_EQ(std::ranges::min(tokens), 1);
  EXPECT_EQ(std::ranges::max(tokens), 300);
  EXPECT_EQ(std::reduce(tokens.begin(), tokens.end()), 300 * 8);
}

TEST(KernelChecks, CatchAFetchThatStopsShortAndAJoinThatAddsNothing) {
  const Fault short_fetch = Before<PlaceOp>([](PlaceOp& op) {
    op.slot_bytes -= 16;
    op.cache.slot_sizes.uniform_bytes -= 16;
  });
  EXPECT_THAT(Verdict("Place_Fetch_20Slots", short_fetch), HasSubstr("differs from the record"));
  const auto fault = [](Backend& real, Op op, std::byte* scratch) {
    if (auto* join = std::get_if<JoinOp>(&op)) join->output.rows = 0;
    real.Run(op, scratch);
  };
  EXPECT_THAT(Verdict("Place_Join_Compute", fault), HasSubstr("output[0]"));
}

TEST(KernelChecks, CatchAFaultInEitherOfAPair) {
  const std::string name = "LinearPair_FP8AndBF16_8Tokens_136And64x2048";
  EXPECT_THAT(
      Verdict(name, Before<LinearPairOp>([](LinearPairOp& op) { op.large.bias = nullptr; })),
      HasSubstr("large output["));
  EXPECT_THAT(
      Verdict(name, Before<LinearPairOp>([](LinearPairOp& op) { op.small.norm.epsilon = 0; })),
      HasSubstr("small output["));
}

TEST(KernelChecks, CatchForgottenSinks) {
  const Fault fault = Before<AttentionOp>([](AttentionOp& op) { op.sinks = nullptr; });
  for (const char* name : {"Attention_Sinks_LongDecodes", "Attention_Sinks_Window128_Prefill"})
    EXPECT_THAT(Verdict(name, fault), HasSubstr("output["));
}

TEST(KernelChecks, CatchFaultsOfTheDeltaNet) {
  const auto verdict = [](const Fault& fault) {
    return Verdict("DeltaNet_16x32_2To4Heads_Mixed", fault);
  };
  const auto state_of = [](const DeltaNetOp& op, size_t block) {
    return op.states + block * op.num_value_heads * op.head_state_floats();
  };
  EXPECT_THAT(verdict(Before<DeltaNetOp>([](DeltaNetOp& op) { op.norm.epsilon = 0; })),
              HasSubstr("decodes' output"));
  EXPECT_THAT(verdict(Before<DeltaNetOp>([](DeltaNetOp& op) {
                Writable<Segment>(op.batch.segments)[3].from_state = kZeroState;
              })),
              HasSubstr("span 3's output[0]"));
  // Segment 4 is in the middle of its span, so no output depends on the block that it wrote.
  EXPECT_THAT(verdict(After<DeltaNetOp>([&](DeltaNetOp& op) {
                state_of(op, op.batch.segments[4].to_state)[op.head_state_floats() + 2 * 16 + 3] +=
                    0.01F;
              })),
              AllOf(HasSubstr("span 3's segment of 16"), HasSubstr("S[1][2][3]")));
  EXPECT_THAT(verdict(After<DeltaNetOp>([&](DeltaNetOp& op) {
                state_of(op, op.batch.segments[0].to_state)[16 * 32 + 64 + 5] = 0;
              })),
              HasSubstr("history[0][1][5]"));
  EXPECT_THAT(verdict(After<DeltaNetOp>(
                  [&](DeltaNetOp& op) { state_of(op, op.batch.segments[1].from_state)[0] = 0; })),
              HasSubstr("no segment writes it"));
}

TEST(KernelChecks, CatchFaultsOfGatedAttentionWithAnFp8Cache) {
  const auto verdict = [](const Fault& fault) {
    return Verdict("Attention_Gated_E4M3_Dim256_Group8_Decode", fault);
  };
  const auto first_keys = [](const AttentionOp& op) {
    return Writable<uint8_t>(
        op.cache, size_t{2} * op.batch.blocks[0] * op.num_kv_heads * kPageTokens * op.head_dim);
  };
  EXPECT_THAT(verdict(Before<AttentionOp>([](AttentionOp& op) {
                std::fill_n(static_cast<float*>(op.qkv.data) + 3 * 256, 256, 0);
              })),
              HasSubstr("[0: 1 of 9][1: 1 of 16]"));
  EXPECT_THAT(verdict(After<AttentionOp>(
                  [&](AttentionOp& op) { first_keys(op)[kPageTokens * 256 + 9] ^= 1; })),
              HasSubstr("cached values[0][0][9]"));
  EXPECT_THAT(verdict(After<AttentionOp>([&](AttentionOp& op) { first_keys(op)[256] = 0; })),
              HasSubstr("belongs to no token"));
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
