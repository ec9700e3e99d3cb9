//: UNITS_ATTRIBUTE
#define UNITS_ATTRIBUTE cudaDevAttrMultiProcessorCount
//: has_architecture
static int has_architecture(const char *start) {
  struct cudaDeviceProp properties;
  char name[32];
  if (cudaGetDeviceProperties(&properties, 0)) return 0;
  sprintf(name, "sm_%d%d", properties.major, properties.minor);
  return !strncmp(name, start, strlen(start));
}
