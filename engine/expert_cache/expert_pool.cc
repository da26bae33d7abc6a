#include "engine/expert_cache/expert_pool.h"

#include <glog/logging.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <map>
#include <span>
#include <thread>
#include <utility>

#include "engine/memory/arena.h"
#include "kernels/host.h"

namespace sluice {
namespace {

// Until the first measurements. The CPU starts ahead, so that it is tried.
constexpr float kGuessedFetchBytesPerNanosecond = 20;
constexpr float kGuessedCpuBytesPerNanosecond = 30;

constexpr std::chrono::milliseconds kPauseAfterFailure(20);

// An exchange makes the device wait, for some tens of milliseconds at most.
constexpr size_t kMostBytesToExchange = size_t{2} << 30;
constexpr int kStepsToNextExchange = 8;
constexpr int kStepsAfterNoExchange = 32;

size_t LayOutTables(Arena arena, const ExpertCatalogue& catalogue, ExpertCache& cache) {
  cache.state = arena.Take<ExpertCacheState>(1);
  cache.layer_counts = arena.Take<LayerCounts>(catalogue.layers.size());
  cache.experts = arena.Take<CachedExpert>(catalogue.size());
  cache.tokens_seen = arena.Take<float>(catalogue.layers.size());
  cache.owners = arena.Take<int32_t>(catalogue.size());
  cache.priorities = arena.Take<float>(catalogue.size());
  cache.fetches = arena.Take<ExpertFetch>(catalogue.per_layer);
  cache.prefetches = arena.Take<ExpertFetch>(catalogue.per_layer);
  cache.slot_sizes.cycle_offsets = arena.Take<size_t>(catalogue.layers.size() + 1);
  return arena.peak();
}

MissPolicy PolicyOf(proto::MoeStrategy strategy) {
  if (strategy == proto::MOE_OFFLOAD) return MissPolicy::kFetch;
  return strategy == proto::MOE_CPU ? MissPolicy::kCompute : MissPolicy::kSplit;
}

}  // namespace

size_t ExpertPool::TableBytes(const ExpertCatalogue& catalogue) {
  ExpertCache cache;
  return LayOutTables(Arena(), catalogue, cache);
}

ExpertPool::ExpertPool(ExpertCatalogue catalogue, const ExpertPlan& plan, Backend& device,
                       const proto::EngineOptions& options, int max_step_tokens,
                       const HostExperts::Progress& progress)
    : catalogue_(std::move(catalogue)),
      plan_(plan),
      device_(device),
      host_(catalogue_, plan_, device, progress),
      tables_(device.Allocate(TableBytes(catalogue_))),
      slots_(device.Reserve(plan.records.BytesOfFirst(plan.max_slots), plan.chunk_bytes)),
      cache_{.num_layers = static_cast<int>(catalogue_.layers.size()),
             .num_experts = catalogue_.per_layer,
             .first_expert = catalogue_.first_expert,
             .num_foreign = catalogue_.layers.front().num_experts - catalogue_.per_layer,
             .policy = PolicyOf(plan.strategy),
             .slots = slots_->data()} {
  LayOutTables(Arena(tables_.get()), catalogue_, cache_);
  const std::vector<size_t>& offsets = plan.records.offsets();
  device.Copy(const_cast<size_t*>(cache_.slot_sizes.cycle_offsets), offsets.data(),
              offsets.size() * sizeof(size_t));
  cache_.slot_sizes = plan.records.Sizes(cache_.slot_sizes.cycle_offsets);
  const auto bytes = static_cast<float>(plan.records.mean());
  latest_.fetch_nanoseconds = bytes / kGuessedFetchBytesPerNanosecond;
  latest_.cpu_nanoseconds = bytes / kGuessedCpuBytesPerNanosecond;
  device.Copy(cache_.state, &latest_, sizeof(latest_));
  ForgetUses();
  OpenMailbox(max_step_tokens);
  LOG_IF(WARNING, host_.num_pinned() < plan.on_host)
      << "only " << FormatBytes(plan.records.BytesOfFirst(host_.num_pinned())) << " of the "
      << FormatBytes(plan.records.BytesOfFirst(plan.on_host))
      << " of experts in host memory are pinned: the CPU computes those of the others that the "
         "device has no room for";

  const size_t size = plan.num_experts;
  Tables tables{std::vector<CachedExpert>(size), std::vector(size, kNoExpert),
                std::vector(size, kEmptyPriority)};
  for (int rank = plan.num_experts - 1; rank >= 0; --rank) {
    const int expert = host_.ExpertAt(rank);
    tables.experts[expert].home = host_.home(expert);
    if (host_.home(expert) == nullptr) file_only_.push_back(expert);
  }
  file_only_ = Seat(file_only_, 0);
  Upload(tables);

  if (!mailbox_) return;
  cpu_.emplace(catalogue_, plan_, host_, device,
               OpenHelpingCpu(device, static_cast<int>(options.moe_cpu_threads()),
                              static_cast<int>(std::max(options.parallel().ranks_on_host(), 1U))),
               cache_);
}

void ExpertPool::OpenMailbox(int max_step_tokens) {
  const auto all_pinned = [&] { return host_.num_pinned() == plan_.num_experts; };
  if (cache_.policy == MissPolicy::kFetch && all_pinned()) return;
  for (int tokens = max_step_tokens;; tokens /= 2) {
    do {
      mailbox_ = CpuService::OpenMailbox(
          catalogue_, device_, all_pinned() ? ExpertCache::kMaxSplitTokens : tokens, cache_);
      if (mailbox_) return;
    } while (host_.UnpinSome());
    if (tokens == 1)
      throw Error("the system refuses to pin any more host memory: stop what else pins some");
  }
}

int ExpertPool::JoinSlices(int tokens) const {
  constexpr int kSlicesOfALongJob = 8;
  constexpr int kMostSlices = 256;
  if (!device_.has_watchdog()) return 0;
  const bool long_job = tokens > ExpertCache::kMaxSplitTokens && !file_only_.empty();
  return long_job || latest_.expiries > 0
             ? std::min(kSlicesOfALongJob << latest_.expiries, kMostSlices)
             : 1;
}

std::vector<int> ExpertPool::Seat(std::span<const int> experts, int first) const {
  std::map<size_t, std::deque<int>> waiting;
  for (const int expert : experts)
    waiting[plan_.records.BytesOf(expert / catalogue_.per_layer)].push_back(expert);
  std::vector<int> seated;
  for (size_t left = experts.size(); left > 0;) {
    std::deque<int>& queue =
        waiting[plan_.records.BytesOf(first + static_cast<int>(seated.size()))];
    seated.push_back(queue.empty() ? kNoExpert : queue.front());
    if (queue.empty()) continue;
    queue.pop_front();
    --left;
  }
  return seated;
}

ExpertPool::Tables ExpertPool::Download() {
  const auto download = [&]<class T>(const T* from) {
    std::vector<T> values(plan_.num_experts);
    device_.Copy(values.data(), from, values.size() * sizeof(T));
    return values;
  };
  device_.Drain();
  return {download(cache_.experts), download(cache_.owners), download(cache_.priorities)};
}

void ExpertPool::Upload(const Tables& tables) {
  const auto upload = [&]<class T>(T* to, const std::vector<T>& values) {
    device_.Copy(to, values.data(), values.size() * sizeof(T));
  };
  upload(cache_.experts, tables.experts);
  upload(cache_.owners, tables.owners);
  upload(cache_.priorities, tables.priorities);
  device_.Copy(&cache_.state->num_slots, &num_slots_, sizeof(num_slots_));
}

void ExpertPool::Vacate(Tables& tables, int slot) {
  if (tables.owners[slot] != kNoExpert) tables.experts[tables.owners[slot]].slot = kNoSlot;
  tables.owners[slot] = kNoExpert;
  tables.priorities[slot] = kEmptyPriority;
}

void ExpertPool::Load(Tables& tables, std::span<const int> experts, int first) {
  std::vector<Transfer> from_file;
  for (int slot = first; slot - first < std::ssize(experts); ++slot) {
    const int expert = experts[slot - first];
    if (expert == kNoExpert) continue;
    std::byte* const place = cache_.slots + plan_.records.BytesOfFirst(slot);
    if (const std::byte* record = host_.record(expert)) {
      device_.Copy(place, record, plan_.records.BytesOf(slot));
    } else {
      catalogue_.records[expert].AppendTransfers(place, from_file);
    }
    Vacate(tables, slot);
    tables.owners[slot] = expert;
    tables.priorities[slot] = host_.home(expert) != nullptr ? 0 : kKeptPriority;
    tables.experts[expert].slot = slot;
  }
  if (!from_file.empty()) RunTransfers(from_file, device_, [](uint64_t, uint64_t) {});
}

void ExpertPool::Resize(int slots) {
  if (slots == num_slots_) return;
  Tables tables = Download();
  while (!slots_->Resize(plan_.records.BytesOfFirst(slots))) slots = (slots + num_slots_) / 2;
  // The experts that can be fetched are left the slots that a pass needs.
  const int for_others = std::min({plan_.reserved_slots, host_.num_pinned(), slots});
  const int kept = std::min(static_cast<int>(file_only_.size()), slots - for_others);
  for (int slot = kept; slot < num_kept_; ++slot) Vacate(tables, slot);
  for (int slot = slots; slot < num_slots_; ++slot) Vacate(tables, slot);
  if (kept > num_kept_)
    Load(tables, std::span(file_only_).subspan(num_kept_, kept - num_kept_), num_kept_);
  num_kept_ = kept;
  num_slots_ = slots;
  Upload(tables);
}

void ExpertPool::Fill() {
  Tables tables = Download();
  std::vector<int> experts;
  for (int rank = 0; rank < plan_.num_experts; ++rank) {
    if (host_.home(host_.ExpertAt(rank)) != nullptr) experts.push_back(host_.ExpertAt(rank));
  }
  experts = Seat(experts, num_kept_);
  experts.resize(num_slots_ - num_kept_, kNoExpert);
  Load(tables, experts, num_kept_);
  Upload(tables);
}

void ExpertPool::ForgetUses() {
  // A layer's next step then replaces its averages.
  const std::vector<float> none(cache_.num_layers);
  device_.Copy(cache_.tokens_seen, none.data(), none.size() * sizeof(float));
  layer_counts_.assign(cache_.num_layers, {});
  device_.Copy(cache_.layer_counts, layer_counts_.data(),
               layer_counts_.size() * sizeof(LayerCounts));
  latest_.counts = {};
  device_.Copy(&cache_.state->counts, &latest_.counts, sizeof(latest_.counts));
}

void ExpertPool::Exchange(Tables& tables, int slot, int popular) {
  const int unused = file_only_[slot];
  const int freed = tables.experts[popular].slot;
  const size_t bytes = plan_.records.BytesOf(slot);
  std::byte* const place = cache_.slots + plan_.records.BytesOfFirst(slot);
  host_.SwapPlaces(unused, popular);
  device_.Copy(host_.record(unused), place, bytes);
  device_.Copy(place, cache_.slots + plan_.records.BytesOfFirst(freed), bytes);
  if (std::byte* unpinned = host_.record(popular)) device_.Copy(unpinned, place, bytes);
  Vacate(tables, slot);
  Vacate(tables, freed);
  tables.experts[unused].home = std::exchange(tables.experts[popular].home, nullptr);
  tables.experts[popular].slot = slot;
  tables.owners[slot] = file_only_[slot] = popular;
  tables.priorities[slot] = kKeptPriority;
}

int ExpertPool::Exchange() {
  Tables tables = Download();
  ExpertCacheState state;
  device_.Copy(&state, cache_.state, sizeof(state));
  if (state.unanswered) return 0;  // The CPU may be reading a record.
  const auto frequency = [&](int slot) { return tables.experts[tables.owners[slot]].frequency; };
  std::vector<int> slots;
  for (int slot = 0; slot < num_slots_; ++slot) {
    if (tables.owners[slot] != kNoExpert) slots.push_back(slot);
  }
  std::ranges::sort(slots, {}, frequency);
  std::map<size_t, std::vector<int>> cached;  // By size, the most popular last.
  for (const int slot : slots) {
    if (tables.experts[tables.owners[slot]].home != nullptr)
      cached[plan_.records.BytesOf(slot)].push_back(tables.owners[slot]);
  }
  // Frequencies are noisy, so a small lead is not worth the copy.
  const float least_lead = 0.5F * static_cast<float>(catalogue_.top_k()) /
                           static_cast<float>(catalogue_.layers.front().num_experts);
  size_t bytes = 0;
  int count = 0;
  for (const int slot : slots) {
    if (slot >= num_kept_ || tables.owners[slot] != file_only_[slot]) continue;
    std::vector<int>& rivals = cached[plan_.records.BytesOf(slot)];
    if (rivals.empty() ||
        tables.experts[rivals.back()].frequency < 1.5F * frequency(slot) + least_lead)
      continue;
    Exchange(tables, slot, rivals.back());
    rivals.pop_back();
    ++count;
    bytes += plan_.records.BytesOf(slot);
    if (bytes >= kMostBytesToExchange) break;
  }
  if (count > 0) Upload(tables);
  return count;
}

void ExpertPool::BeginStep() {
  if (num_kept_ > 0 && host_.num_pinned() > 0 && --steps_to_exchange_ <= 0)
    steps_to_exchange_ = Exchange() > 0 ? kStepsToNextExchange : kStepsAfterNoExchange;
  if (cpu_) cpu_->BeginStep();
}

void ExpertPool::TakeSnapshot(std::byte* staging) const {
  const auto* end = reinterpret_cast<const std::byte*>(cache_.layer_counts + cache_.num_layers);
  device_.Copy(staging, tables_.get(), end - tables_.get());
}

bool ExpertPool::EndStep(std::byte* snapshot) {
  ExpertCache copy;
  LayOutTables(Arena(snapshot), catalogue_, copy);
  const ExpertCacheState& state = *copy.state;
  std::copy_n(copy.layer_counts, layer_counts_.size(), layer_counts_.begin());
  if (cpu_) cpu_->EndStep();
  const bool sound = state.counts.failures == latest_.counts.failures;
  LOG_IF(WARNING, !sound && !latest_.unanswered)
      << "the CPU did not return its experts in time: the step is computed again";
  // Until the CPU is back, a step that needs it fails at once, and would be tried again at once.
  if (!sound) std::this_thread::sleep_for(kPauseAfterFailure);
  void_steps_ += sound ? 0 : 1;
  latest_ = state;
  return sound;
}

proto::ExpertReport ExpertPool::Report() const {
  proto::ExpertReport report;
  report.set_strategy(plan_.strategy);
  report.set_expert_bytes(plan_.records.mean());
  report.set_num_experts(plan_.num_experts);
  report.set_pinned(host_.num_pinned());
  report.set_unpinned(plan_.on_host - host_.num_pinned());
  report.set_in_file(plan_.num_experts - plan_.on_host);
  report.set_slots(num_slots_);
  report.set_min_slots(plan_.min_slots);
  report.set_max_slots(plan_.max_slots);
  const ExpertCounts& counts = latest_.counts;
  report.set_hits(counts.hits);
  report.set_fetches(counts.fetches);
  report.set_computed_on_cpu(counts.on_cpu);
  report.set_bytes_fetched(counts.bytes_fetched);
  if (counts.fetches > 0) report.set_fetch_seconds(latest_.fetch_nanoseconds * 1e-9);
  if (counts.on_cpu > 0) report.set_cpu_seconds(latest_.cpu_nanoseconds * 1e-9);
  report.set_discarded_steps(void_steps_);
  for (const LayerCounts& layer : layer_counts_) {
    report.add_layer_hits(layer.hits);
    report.add_layer_misses(layer.misses);
  }
  return report;
}

}  // namespace sluice
