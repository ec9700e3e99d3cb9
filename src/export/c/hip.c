//: UNITS_ATTRIBUTE
#define UNITS_ATTRIBUTE hipDeviceAttributeMultiprocessorCount
//: has_architecture
static int has_architecture(const char *start) {
  hipDeviceProp_t properties;
  return !hipGetDeviceProperties(&properties, 0) && !strncmp(properties.gcnArchName, start, strlen(start));
}
