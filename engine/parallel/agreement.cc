#include "engine/parallel/agreement.h"

#include <algorithm>
#include <cstring>

#include "common/error.h"

namespace sluice {

std::vector<std::string> Agreement::TextsByRank(const std::string& own) const {
  return peers_ != nullptr ? peers_->Exchange(own) : std::vector{own};
}

std::vector<Agreement::Numbers> Agreement::ByRank(const Numbers& own) const {
  std::string bytes(own.size() * sizeof(size_t), 0);
  if (!own.empty()) std::memcpy(bytes.data(), own.data(), bytes.size());
  std::vector<Numbers> all;
  for (const std::string& text : TextsByRank(bytes)) {
    Numbers& numbers = all.emplace_back(text.size() / sizeof(size_t));
    if (!numbers.empty()) std::memcpy(numbers.data(), text.data(), numbers.size() * sizeof(size_t));
  }
  return all;
}

std::vector<Agreement::Numbers> Agreement::ByStage(const Numbers& own) const {
  const std::vector<Numbers> all = ByRank(own);
  std::vector<Numbers> firsts;
  for (size_t rank = 0; rank < all.size(); rank += all.size() / num_stages_)
    firsts.push_back(all[rank]);
  return firsts;
}

size_t Agreement::Least(size_t own) const {
  for (const Numbers& other : ByRank({own})) own = std::min(own, other.at(0));
  return own;
}

Agreement::Numbers Agreement::MostOfStage(Numbers own) const {
  const std::vector<Numbers> all = ByRank(own);
  const size_t size = all.size() / num_stages_;
  const size_t first = rank() / size * size;
  for (size_t other = first; other < first + size; ++other) {
    for (size_t i = 0; i < own.size(); ++i) own[i] = std::max(own[i], all[other].at(i));
  }
  return own;
}

std::string Agreement::FirstText(const std::string& own) const {
  for (std::string& text : TextsByRank(own)) {
    if (!text.empty()) return std::move(text);
  }
  return "";
}

void Agreement::Together(const std::function<void()>& work) const {
  std::string fault;
  try {
    work();
  } catch (const Error& error) {
    fault = error.what();
  }
  fault = FirstText(fault);
  if (!fault.empty()) throw Error("{}", fault);
}

void Agreement::ExpectSame(const std::string& own, std::string_view what) const {
  const std::vector<std::string> all = TextsByRank(own);
  for (size_t rank = 1; rank < all.size(); ++rank) {
    if (all[rank] == all[0]) continue;
    throw Error("all ranks need the same {}, but rank 0 has {} and rank {} has {}", what, all[0],
                rank, all[rank]);
  }
}

}  // namespace sluice
