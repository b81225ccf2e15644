preset: prcc
data: {format: vc_clothes}
