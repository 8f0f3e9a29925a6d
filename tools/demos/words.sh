# Generate word crops, pack them, train a reader, and try it on crops that it has not seen.
run pack-shards synth-words --count 40000 --clean --max-length 6 --out train
run pack-shards synth-words --count 1000 --clean --max-length 6 --seed 1 --encoding png --out unseen
run shardline train ocr --data train --run run --steps 1200 --batch-size 32 \
  --set validate_every=400 --set log_every=100
run shardline eval run --data unseen --worst 3

# A shard is a plain tar file, so tar can take crops and labels out of it.
mkdir crops
tar -xf unseen/shard-000000.tar -C crops 00000000{0..7}.image.png 00000000{0..7}.text.txt
printf '\n$ shardline predict run crops\ncrop\t\t\t\treading\tsure\tlabel\n'
shardline predict run crops | while IFS= read -r line; do
  printf '%s\t%s\n' "$line" "$(cat "${line%%.*}.text.txt")"
done
