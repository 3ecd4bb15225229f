# Table IV (d): both fusions, no RMB (34.16 dB in the paper).
_base_: ../train_casdyf_haze4k.yml
name: casdyf_table4d_local_global

network_g:
  num_rmb: 0
