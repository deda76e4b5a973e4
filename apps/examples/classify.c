/* Reads a handwritten digit through the C API:
 *
 *   classify sample/digits.onnx sample/digit.npy
 */
#include <npurt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kSide = 8, kPixels = kSide * kSide, kDigits = 10 };

static void check(npurt_status* status) {
  if (status == NULL) return;
  fprintf(stderr, "classify: %s\n", npurt_status_message(status));
  npurt_status_free(status);
  exit(1);
}

/* Just enough of .npy: a header that ends with a line break, then exactly 64 floats. */
static int read_pixels(const char* path, float* pixels) {
  char header[256];
  FILE* file = fopen(path, "rb");
  if (file == NULL) return 0;
  const int ok = fseek(file, 10, SEEK_SET) == 0 && fgets(header, sizeof header, file) != NULL &&
                 strstr(header, "'<f4', 'fortran_order': False") != NULL &&
                 fread(pixels, sizeof *pixels, kPixels, file) == kPixels && fgetc(file) == EOF;
  fclose(file);
  return ok;
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: classify MODEL IMAGE.npy\n");
    return 2;
  }
  float pixels[kPixels];
  if (!read_pixels(argv[2], pixels)) {
    fprintf(stderr, "classify: cannot read 8 x 8 float32 pixels from '%s'\n", argv[2]);
    return 1;
  }

  npurt_model* model = NULL;
  npurt_session* session = NULL;
  check(npurt_model_load(argv[1], NULL, &model));
  check(npurt_session_create(model, NULL, &session));

  const int64_t image_sizes[] = {1, 1, kSide, kSide};
  npurt_tensor image = NPURT_TENSOR_INIT; /* float32, plain, in host memory */
  image.rank = 4;
  image.sizes = image_sizes;
  image.data = pixels;
  image.byte_size = sizeof pixels;
  check(npurt_session_set_input(session, 0, &image));

  float probabilities[kDigits];
  const int64_t result_sizes[] = {1, kDigits};
  npurt_tensor result = NPURT_TENSOR_INIT;
  result.rank = 2;
  result.sizes = result_sizes;
  result.data = probabilities;
  result.byte_size = sizeof probabilities;
  check(npurt_session_set_output(session, 0, &result));

  check(npurt_session_run(session));

  int best = 0;
  for (int digit = 1; digit < kDigits; ++digit) {
    if (probabilities[digit] > probabilities[best]) best = digit;
  }
  printf("digit %d, probability %.4f\n", best, probabilities[best]);

  npurt_session_free(session);
  npurt_model_free(model);
  return 0;
}
