# Writes OUTPUT, a source file that defines Files() with every file in FOLDER. They are all text.
file(GLOB names RELATIVE ${FOLDER} ${FOLDER}/*.html ${FOLDER}/*.css ${FOLDER}/*.js ${FOLDER}/*.svg)
set(entries "")
foreach(name ${names})
  file(READ ${FOLDER}/${name} text)
  string(APPEND entries "      {\"${name}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"frontend/console/files.h\"

std::span<const sluice::frontend::console::File> sluice::frontend::console::Files() {
  static constexpr File kFiles[] = {
${entries}  };
  return kFiles;
}
")
