# The libraries with which the commands read pictures: the target npurt_pictures, and their files in
# NPURT_PICTURE_LIBRARIES. libnpurt does not use them.
find_package(JPEG REQUIRED)
find_package(PNG REQUIRED)
# Debian keeps it apart from the other headers, where a cross compiler does not look.
find_path(JPEG_CONFIG_INCLUDE_DIR jconfig.h REQUIRED)
find_path(EXIF_INCLUDE_DIR libexif/exif-data.h REQUIRED)
find_library(EXIF_LIBRARY exif REQUIRED)

add_library(npurt_pictures INTERFACE)
target_include_directories(npurt_pictures SYSTEM INTERFACE ${JPEG_CONFIG_INCLUDE_DIR} ${EXIF_INCLUDE_DIR})
target_link_libraries(npurt_pictures INTERFACE JPEG::JPEG PNG::PNG ${EXIF_LIBRARY})
set(NPURT_PICTURE_LIBRARIES ${JPEG_LIBRARIES} ${PNG_LIBRARIES} ${EXIF_LIBRARY})
