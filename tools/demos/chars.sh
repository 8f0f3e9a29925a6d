# Learn to write like Shardline's own source, a character at a time.
mkdir text
for folder in pipeline preprocess training; do
  find "$root/$folder" -name '*.py' | sort | while IFS= read -r file; do cat "$file"; done >"text/$folder.txt"
done
run pack-shards corpus text --out corpus
run shardline train chars --data corpus --run run --steps 750 --set log_every=250
run shardline predict run "def " --temperature 0.6 --length 400
run shardline export run --out chars.onnx
