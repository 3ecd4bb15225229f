# Photos with no clear partners, scored by NIQE (lower is better).
_base_: test_casdyf_ots.yml
name: casdyf_photos

datasets:
  test:
    name: photos
    dataroot_lq: datasets/photos
    dataroot_gt: ~
