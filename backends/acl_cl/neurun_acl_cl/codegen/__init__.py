"""Writing OpenCL C. Nothing here touches a device."""
