// PNG files, through libpng.
#include <png.h>

#include <cstdio>
#include <new>

#include "apps/image/decoders.h"
#include "base/error.h"

namespace npurt {
namespace {

class PngDecoder {
 public:
  explicit PngDecoder(std::string_view file) : rest_(file) {}
  ~PngDecoder() { png_destroy_read_struct(&png_, &info_, nullptr); }
  PngDecoder(const PngDecoder&) = delete;
  PngDecoder& operator=(const PngDecoder&) = delete;

  StoredPicture decode() {
    call([&] {
      png_ = png_create_read_struct(PNG_LIBPNG_VER_STRING, this, leave, [](png_structp, const char*) {});
      info_ = png_create_info_struct(png_);
    });
    if (info_ == nullptr) throw std::bad_alloc();
    call([&] { read_header(); });
    StoredPicture stored{allocate_picture(png_get_image_height(png_, info_), png_get_image_width(png_, info_),
                                          png_get_bit_depth(png_, info_) == 16 ? 2 : 1,
                                          (png_get_color_type(png_, info_) & PNG_COLOR_MASK_COLOR) == 0)};
    call([&] { read_rows(stored.picture); });
    if (png_unknown_chunkp exif = nullptr; png_get_unknown_chunks(png_, info_, &exif) > 0 && exif->size > 0) {
      stored.exif.assign(reinterpret_cast<const char*>(exif->data), exif->size);
      if (!stored.exif.starts_with(kExifMark)) stored.exif.insert(0, kExifMark);
    }
    return stored;
  }

 private:
  [[noreturn]] static void leave(png_structp png, const char* reason) {
    PngDecoder& self = *static_cast<PngDecoder*>(png_get_error_ptr(png));
    std::snprintf(self.reason_, sizeof self.reason_, "%s", reason);
    std::longjmp(self.on_failure_, 1);
  }

  static void read_bytes(png_structp png, png_bytep to, size_t count) {
    PngDecoder& self = *static_cast<PngDecoder*>(png_get_io_ptr(png));
    self.is_cut_short_ = count > self.rest_.size();
    if (self.is_cut_short_) leave(png, "");
    self.rest_.remove_prefix(self.rest_.copy(reinterpret_cast<char*>(to), count));
  }

  void call(FunctionRef<void()> calls) {
    if (completes(on_failure_, calls)) return;
    if (is_cut_short_) fail(kInvalid, "it is cut short");
    fail(kInvalid, "it is damaged ({})", reason_);
  }

  void read_header() {
    png_set_read_fn(png_, this, read_bytes);
    png_set_user_limits(png_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    // Some encoders declare a smaller window than they use.
    png_set_option(png_, PNG_MAXIMUM_INFLATE_WINDOW, PNG_OPTION_ON);
    png_set_crc_action(png_, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
    // Texts and colour profiles are not even unpacked. EXIF is taken raw, as libpng drops one with kExifMark.
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
    png_set_keep_unknown_chunks(png_, PNG_HANDLE_CHUNK_ALWAYS, reinterpret_cast<png_const_bytep>("eXIf"), 1);
    png_read_info(png_, info_);
  }

  void read_rows(const Picture& picture) {
    png_set_expand(png_);
    png_set_gray_to_rgb(png_);
    png_set_add_alpha(png_, UINT16_MAX, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(png_);
    png_read_update_info(png_, info_);
    for (int64_t row = 0; row < passes * picture.height; ++row)
      png_read_row(png_, picture.samples.get() + row % picture.height * picture.row_stride, nullptr);
    png_read_end(png_, info_);
  }

  std::string_view rest_;
  png_structp png_ = nullptr;
  png_infop info_ = nullptr;
  bool is_cut_short_ = false;
  char reason_[200] = "";
  std::jmp_buf on_failure_;
};

}  // namespace

StoredPicture decode_png(std::string_view file) { return PngDecoder(file).decode(); }

}  // namespace npurt
