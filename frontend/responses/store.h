#pragma once

#include <cstddef>
#include <list>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace sluice::frontend::responses {

// All of it is serialized, so that its size is known.
struct StoredResponse {
  std::string id;
  std::string json;
  std::vector<std::string> output;  // Each item's JSON.
  // A Conversation that ends with this reply, without its instructions. It is whole, so that it
  // outlives the responses that it follows.
  std::string history;
};

// An item's id holds its response's id and its index, so that the store needs no table of items.
std::string NewResponseId();
std::string ItemId(std::string_view prefix, std::string_view response_id, size_t index);

// The responses that later requests may refer to. Past either limit, the least recently used go.
class Store {
 public:
  static constexpr size_t kMaxResponses = 1024;
  static constexpr size_t kMaxBytes = size_t{128} << 20;

  // One that is over the limit by itself is dropped.
  void Put(StoredResponse response);

  // Each counts as a use, and returns null or what is valid until the next Put or Erase.
  const StoredResponse* Find(const std::string& id);
  const std::string* FindItem(std::string_view item_id);

  void Erase(const std::string& id);

 private:
  std::list<StoredResponse> responses_;  // The most recently used first.
  std::unordered_map<std::string, std::list<StoredResponse>::iterator> by_id_;
  size_t bytes_ = 0;
};

}  // namespace sluice::frontend::responses
