#include <sluice/sluice.h>
#include <stdio.h>

int main(void) {
  float x[3] = {-6, 0, 1};
  sluice_matrix m = {x, 1, 3, 0, SLUICE_F32, SLUICE_HOST};
  sluice_context* context;
  if (sluice_context_create(NULL, &context) || sluice_activate(context, SLUICE_GELU, &m, &m)) {
    fprintf(stderr, "%s\n", sluice_last_error());
    return 1;
  }
  printf("%s: %.4g %.4g %.4g\n", sluice_context_backend(context), x[0], x[1], x[2]);
  sluice_context_destroy(context);
}
