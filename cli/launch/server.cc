#include "cli/launch/server.h"

#include "cli/client/api_client.h"

namespace sluice::launch {

Server FindServer(const Endpoint& endpoint) {
  const json::value list = client::ApiClient(endpoint).Get("/v1/models");
  const json::object* first = At(list, "/data/0").if_object();
  const json::value& context = At(list, "/data/0/max_model_len");
  if (first != nullptr && first->contains("max_model_len") && context.is_null()) {
    throw Error("{} is still loading its model: try again when /health answers 200", endpoint.url);
  }
  Server server{.url = endpoint.url,
                .api_key = endpoint.token,
                .model = TextAt(list, "/data/0/id"),
                .context_tokens = context.is_int64() ? context.get_int64() : 0,
                .sees_images = TextAt(list, "/data/0/input_modalities/1") == "image"};
  if (server.model.empty() || server.context_tokens <= 0) {
    throw Error("{}/v1/models lists no model with an id and a max_model_len: check --url",
                server.url);
  }
  return server;
}

}  // namespace sluice::launch
