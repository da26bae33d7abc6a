#include <webp/demux.h>

#include <memory>

#include "tokenizer_worker/vision/codecs.h"

namespace sluice::vision {

// The decoder of animations also reads still pictures.
Decoded DecodeWebp(std::string_view file) {
  const WebPData data{reinterpret_cast<const uint8_t*>(file.data()), file.size()};
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> chunks(WebPDemux(&data),
                                                                        WebPDemuxDelete);
  if (!chunks) RefuseDamaged("WebP", "its chunks cannot be read");
  const uint32_t width = WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_WIDTH);
  const uint32_t height = WebPDemuxGetI(chunks.get(), WEBP_FF_CANVAS_HEIGHT);
  CheckSize(width, height);

  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> frames(
      WebPAnimDecoderNew(&data, nullptr), WebPAnimDecoderDelete);
  uint8_t* rgba = nullptr;
  int milliseconds = 0;
  if (!frames || WebPAnimDecoderGetNext(frames.get(), &rgba, &milliseconds) == 0)
    RefuseDamaged("WebP", "its pixels cannot be read");
  Decoded decoded{{static_cast<int>(width), static_cast<int>(height)}};
  LayOnWhite(rgba, size_t{width} * height, decoded.bitmap.row(0));
  if (WebPChunkIterator exif; WebPDemuxGetChunk(chunks.get(), "EXIF", 1, &exif) != 0) {
    decoded.exif.assign(reinterpret_cast<const char*>(exif.chunk.bytes), exif.chunk.size);
    WebPDemuxReleaseChunkIterator(&exif);
  }
  return decoded;
}

}  // namespace sluice::vision
