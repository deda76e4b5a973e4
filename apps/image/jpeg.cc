// JPEG files, through libjpeg-turbo.
#include <cstdio>  // Before jpeglib.h, which needs it.
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include "apps/image/decoders.h"
#include "base/error.h"

namespace npurt {
namespace {

// Each scan of a progressive file is a pass over the picture, and takes only a few bytes. Encoders write
// about ten.
constexpr int kMaxScans = 500;

class JpegDecoder {
 public:
  JpegDecoder() {
    info_.client_data = this;
    info_.err = jpeg_std_error(&errors_);
    errors_.error_exit = leave;
    errors_.emit_message = on_message;
  }
  ~JpegDecoder() { jpeg_destroy_decompress(&info_); }
  JpegDecoder(const JpegDecoder&) = delete;
  JpegDecoder& operator=(const JpegDecoder&) = delete;

  StoredPicture decode(std::string_view file) {
    call([&] { read_header(file); });
    const bool is_cmyk = info_.out_color_space == JCS_CMYK;
    if (!is_cmyk) info_.out_color_space = JCS_EXT_RGBA;
    StoredPicture stored{
        allocate_picture(info_.image_height, info_.image_width, 1, info_.jpeg_color_space == JCS_GRAYSCALE)};
    for (const auto* marker = info_.marker_list; marker != nullptr && stored.exif.empty();
         marker = marker->next) {
      const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
      if (data.starts_with(kExifMark)) stored.exif = data;
    }
    call([&] { read_rows(stored.picture, is_cmyk); });
    return stored;
  }

 private:
  static JpegDecoder& owner(j_common_ptr info) { return *static_cast<JpegDecoder*>(info->client_data); }

  static void leave(j_common_ptr info) { std::longjmp(owner(info).on_failure_, 1); }

  // After any other warning, the library makes up pixels.
  static void on_message(j_common_ptr info, int level) {
    const int code = info->err->msg_code;
    if (level < 0 && code != JWRN_ADOBE_XFORM && code != JWRN_EXTRANEOUS_DATA && code != JWRN_JFIF_MAJOR &&
        code != JWRN_NOT_SEQUENTIAL)
      leave(info);
  }

  static void on_progress(j_common_ptr info) {
    if (owner(info).info_.input_scan_number > kMaxScans) leave(info);
  }

  // CMYK files follow Photoshop, where 255 is no ink.
  static void cmyk_to_rgba(uint8_t* row, int64_t width) {
    for (uint8_t* pixel = row; pixel < row + width * Picture::kChannels; pixel += Picture::kChannels) {
      for (int i = 0; i < 3; ++i) pixel[i] = (pixel[i] * pixel[3] + UINT8_MAX / 2) / UINT8_MAX;
      pixel[3] = UINT8_MAX;
    }
  }

  void call(FunctionRef<void()> calls) {
    if (completes(on_failure_, calls)) return;
    if (info_.input_scan_number > kMaxScans)
      fail(ErrorCode::kUnsupported, "it has more scans than the limit of {}", kMaxScans);
    if (errors_.msg_code == JWRN_JPEG_EOF) fail(kInvalid, "it is cut short");
    if (errors_.msg_code == JERR_OUT_OF_MEMORY) fail(ErrorCode::kOutOfMemory, "out of memory");
    char reason[JMSG_LENGTH_MAX];
    errors_.format_message(reinterpret_cast<j_common_ptr>(&info_), reason);
    fail(kInvalid, "it is damaged, or of a kind that is not supported ({})", reason);
  }

  void read_header(std::string_view file) {
    jpeg_create_decompress(&info_);
    info_.progress = &progress_;
    jpeg_mem_src(&info_, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_save_markers(&info_, JPEG_APP0 + 1, UINT16_MAX);
    jpeg_read_header(&info_, TRUE);
  }

  void read_rows(const Picture& picture, bool is_cmyk) {
    jpeg_start_decompress(&info_);
    while (info_.output_scanline < info_.output_height) {
      uint8_t* row = picture.samples.get() + info_.output_scanline * picture.row_stride;
      jpeg_read_scanlines(&info_, &row, 1);
      if (is_cmyk) cmyk_to_rgba(row, picture.width);
    }
    jpeg_finish_decompress(&info_);
  }

  jpeg_decompress_struct info_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{.progress_monitor = on_progress};
  std::jmp_buf on_failure_;
};

}  // namespace

StoredPicture decode_jpeg(std::string_view file) { return JpegDecoder().decode(file); }

}  // namespace npurt
