// Compiled into each test executable, so that they can share the objects of the device tests.
namespace octile {

extern const char* const kDeviceUnderTest = OCTILE_DEVICE_UNDER_TEST;

}  // namespace octile
