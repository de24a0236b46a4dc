/* A backend for `--backend command`: Abs, Neg and Identity on f32, f16 and bf16.
 *
 *   cc -o runner/example_backend runner/example_backend.c
 *   onnx-conform run --config runner/example_backend.toml -k test_abs -k test_neg
 *
 * A real one would load model.onnx. docs/command-backend.md gives the protocol.
 */
#include <stdio.h>
#include <string.h>

enum { FAILED = 1, DECLINED = 77 };

static int stop(int code, const char *why) {
  fprintf(stderr, "%s\n", why);
  return code;
}

int main(int argc, char **argv) {
  if (argc != 2) return stop(FAILED, "usage: example_backend OPERATOR");
  const int is_abs = !strcmp(argv[1], "Abs"), is_neg = !strcmp(argv[1], "Neg");
  if (!is_abs && !is_neg && strcmp(argv[1], "Identity")) return stop(DECLINED, "no such operator");

  /* One line for each input: TYPE RANK SIZE... FILE */
  char type[16], name[256];
  int rank;
  FILE *inputs = fopen("inputs.txt", "r");
  if (!inputs || fscanf(inputs, "%15s", type) != 1) return stop(FAILED, "cannot read inputs.txt");
  const size_t width = !strcmp(type, "f32") ? 4 : !strcmp(type, "bf16") || !strcmp(type, "f16") ? 2 : 0;
  if (!width) return stop(DECLINED, "no such type");

  FILE *outputs = fopen("outputs.txt", "w");
  if (!outputs || fscanf(inputs, "%d", &rank) != 1) return stop(FAILED, "cannot start outputs.txt");
  fprintf(outputs, "%s %d", type, rank);
  size_t count = 1; /* a 0-D tensor has one element */
  for (int axis = 0; axis < rank; axis++) {
    size_t size;
    if (fscanf(inputs, "%zu", &size) != 1) return stop(FAILED, "cannot read a size");
    fprintf(outputs, " %zu", size);
    count *= size;
  }
  fprintf(outputs, " y.bin\n");

  FILE *x = fscanf(inputs, "%255s", name) == 1 ? fopen(name, "rb") : NULL, *y = fopen("y.bin", "wb");
  if (!x || !y) return stop(FAILED, "cannot open the tensors");
  for (size_t at = 0; at < count; at++) {
    unsigned char element[4]; /* little-endian, so the sign is in the last byte */
    if (fread(element, width, 1, x) != 1) return stop(FAILED, "the input is too short");
    if (is_abs) element[width - 1] &= 0x7f;
    if (is_neg) element[width - 1] ^= 0x80;
    fwrite(element, width, 1, y);
  }
  return fclose(y) || fclose(outputs) ? stop(FAILED, "cannot write") : 0;
}
